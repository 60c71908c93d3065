# frozen_string_literal: true

require "sidefetch"
require_relative "stub_transport"

module Sidefetch
  # Include in a Minitest or rspec-rails test to run without the daemon. A URL is a String or a Regexp, +with:+ takes
  # the +method:+, +body:+, +json:+ and +headers:+ that a request must have, and the latest stub that matches wins.
  module TestHelpers
    def before_setup
      @sidefetch_real_transport = Sidefetch.config.transport
      @sidefetch_stubs = StubTransport.new
      sidefetch_inline! if @sidefetch_real_transport.to_s == "inline"
      Sidefetch.configure { |config| config.transport = @sidefetch_stubs }
      super
    end

    def after_teardown
      super
    ensure
      Sidefetch.configure { |config| config.transport = @sidefetch_real_transport }
    end

    def stub_sidefetch(url, with: {}, json: nil, body: "", status: 200, headers: {}, stale: false)
      headers = Checks.headers(:headers, json.nil? ? headers : { "content-type" => "application/json", **headers })
      fields = { "state" => "ready", "status" => status, "headers" => headers, "fetched_at" => Clock.unix_ms }
      fields.merge!(Record.failure("http_status", "The service answered #{status}").fields) if status >= 400
      record = Record.new(fields, (json.nil? ? body : JSON.generate(json)).b)
      add_sidefetch_stub(url, with, Reply.new(state: stale && record.ready? ? :stale : record.state, record:))
    end

    def stub_sidefetch_pending(url, with: {}) = add_sidefetch_stub(url, with, Reply.new(state: :pending))

    def stub_sidefetch_failed(url, with: {}, error: "timeout", message: "The service did not answer in time")
      add_sidefetch_stub(url, with, Reply.failure(error, message))
    end

    # For the rest of the test, a call that has no stub is made at once with Net::HTTP.
    def sidefetch_inline!
      @sidefetch_stubs.inline = InlineTransport.new
    end

    # The requests made so far, as hashes of the daemon's fields. A poll's repeats are left out.
    def sidefetch_requests = @sidefetch_stubs.published

    def sidefetch_hints = @sidefetch_stubs.hints

    def sidefetch_forgotten = @sidefetch_stubs.forgotten

    # In an integration test: polls as the browser would, for the holes in +html+, or else those that the last
    # response left. Returns a hash a hole, with "state" and "html". Raises what a fragment raised.
    def poll_sidefetch(html = nil)
      tokens = html ? sidefetch_tokens_in(html) : sidefetch_tokens_left
      raise ArgumentError, "There is no hole to poll for" if tokens.empty?

      raising_sidefetch_errors do
        @sidefetch_stubs.strictly { post Sidefetch.config.poll_path, params: { tokens:, reason: "hint" }, as: :json }
      end
      sidefetch_fragments ||
        raise(Error, "The app answered the poll with #{response.status}, as a filter does that wants a login")
    end

    private

    def sidefetch_tokens_in(html) = html.scan(/data-sidefetch-token="([^"]+)"/).flatten

    def sidefetch_tokens_left
      sidefetch_fragments&.flat_map { |fragment| fragment["token"] || sidefetch_tokens_in(fragment["html"].to_s) } ||
        sidefetch_tokens_in(response.body)
    end

    # Nil unless the last response answered a poll.
    def sidefetch_fragments = (JSON.parse(response.body)["fragments"] if request.get_header("sidefetch.answered"))

    def add_sidefetch_stub(url, with, reply) = @sidefetch_stubs.stub(RequestPattern.new(url, **with), reply)

    def raising_sidefetch_errors(&)
      errors = []
      collect = ->(*, payload) { errors << payload[:error] unless payload[:refused] }
      ActiveSupport::Notifications.subscribed(collect, "error.sidefetch", &)
      raise errors.first if errors.any? && Sidefetch.config.raise_errors
    end
  end
end
