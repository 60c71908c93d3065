# frozen_string_literal: true

require_relative "request_pattern"

module Sidefetch
  # The transport of the test helpers: it answers from a list, and remembers what the app did.
  class StubTransport < TestTransport
    # Not a StandardError, so that neither a fragment nor the app turns a missing stub into a failure view.
    class NotStubbed < Exception; end # rubocop:disable Lint/InheritException

    attr_reader :published, :hints, :forgotten
    # An InlineTransport for the requests that no stub matches, or nil.
    attr_accessor :inline

    def initialize
      super
      @stubs = []
      @published = []
      @hints = []
      @forgotten = []
    end

    def stub(pattern, reply) = @stubs.unshift([pattern, reply])

    # While a test asks for a hole's content, a missing stub is its mistake. Otherwise the hole may be no part of it.
    def strictly
      @strict = true
      yield
    ensure
      @strict = false
    end

    def reply(lookup)
      _, stubbed = @stubs.find { |pattern, _| pattern.match?(lookup.request) }
      answer = stubbed || unstubbed(lookup)
      published << lookup.message if lookup.may_publish
      Reply.new(**answer.to_h, published: lookup.may_publish)
    end

    def forget(request)
      forgotten << request.url
      inline.nil? || inline.forget(request)
    end

    def hint(channel)
      hints << channel
      true
    end

    private

    def unstubbed(lookup)
      return inline.reply(lookup) if inline
      return Reply.new(state: :pending) if Wait.current&.fragment? && !@strict

      url, method, body = lookup.request.fields.values_at("url", "method", "body")
      raise NotStubbed, "Nothing is stubbed for #{method || 'GET'} #{url}#{body && " with the body #{body}"}: " \
                        "call stub_sidefetch(#{url.inspect}, json: ...), or sidefetch_inline!"
    end
  end
end
