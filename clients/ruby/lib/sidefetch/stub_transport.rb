# frozen_string_literal: true

module Sidefetch
  # The transport of an app's tests: it answers from a list and reaches no server.
  class StubTransport
    # Not a StandardError, so that neither a fragment nor the app turns a missing stub into a failure view.
    class NotStubbed < Exception; end # rubocop:disable Lint/InheritException

    attr_reader :published, :hints, :forgotten

    def initialize
      @stubs = []
      @published = []
      @hints = []
      @forgotten = []
    end

    def stub(pattern, reply) = @stubs.unshift([pattern, reply])

    def ask(lookups, **)
      lookups.map do |lookup|
        reply = find(lookup.request.url)
        published << lookup.message if lookup.may_publish
        Reply.new(**reply.to_h, published: lookup.may_publish)
      end
    end

    def forget(request)
      forgotten << request.url
      true
    end

    def hint(channel)
      hints << channel
      true
    end

    def flush(_seconds) = true

    private

    def find(url)
      _, reply = @stubs.find { |pattern, _| pattern.is_a?(Regexp) ? pattern.match?(url) : pattern.to_s == url }
      reply || raise(NotStubbed, "Nothing is stubbed for #{url}: call stub_sidefetch(#{url.inspect}, json: ...)")
    end
  end
end
