# frozen_string_literal: true

module Sidefetch
  # When each request of a wait was asked, published and looked for. It travels in the token, and it is why an answer
  # that may not be cached, or a failure, ends a wait and does not start another fetch.
  #
  # An entry is also written to the enclosing wait's, since a nested hole is made anew at each render of its parent.
  class RequestTimes
    # Tokens hold an entry as an array, so a new member goes last. +renewals+ counts the times that +asked_at+ was set
    # anew, +machine+ is where the request was published, if that matters, and +forgotten_at+ names the last tombstone
    # that it met.
    Entry = Struct.new(:asked_at, :published_at, :looked_at, :renewals, :machine, :forgotten_at) do
      def unwatched_ms(now) = now - (looked_at || published_at || asked_at)
    end

    attr_reader :entries

    def initialize(entries = {}, enclosing: nil)
      @entries = entries
      @enclosing = enclosing
    end

    # An Entry, or nil.
    def [](request) = entries[name(request)]&.then { |values| Entry.new(*values) } || @enclosing&.[](request)

    def []=(request, entry)
      entries[name(request)] = entry.to_a
      @enclosing&.[]=(request, entry)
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
