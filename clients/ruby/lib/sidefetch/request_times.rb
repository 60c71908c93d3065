# frozen_string_literal: true

module Sidefetch
  # When each request of a wait was first asked and last published. It travels in the token, and it is why an answer
  # that may not be cached, or a failure, ends a wait and does not start another fetch.
  #
  # An entry is also written to the enclosing wait's, since a nested hole is made anew at each render of its parent.
  class RequestTimes
    attr_reader :entries

    def initialize(entries = {}, enclosing: nil)
      @entries = entries
      @enclosing = enclosing
    end

    # Returns [asked_at, published_at], or nil.
    def [](request) = entries[name(request)] || @enclosing&.[](request)

    def note(request, asked_at, published_at)
      entries[name(request)] = [asked_at, published_at]
      @enclosing&.note(request, asked_at, published_at)
    end

    def delete(request)
      entries.delete(name(request))
      @enclosing&.delete(request)
    end

    private

    # 64 bits tell one page's requests apart and keep the token short.
    def name(request) = "#{request.digest[0, 16]}#{request.fields['channel']}"
  end
end
