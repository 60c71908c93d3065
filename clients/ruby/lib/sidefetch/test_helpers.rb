# frozen_string_literal: true

require "sidefetch"
require_relative "stub_transport"

module Sidefetch
  # Include in a Minitest or rspec-rails test to run without the daemon. A URL is a String or a Regexp, and the
  # latest stub that matches wins.
  module TestHelpers
    def before_setup
      @sidefetch_real_transport = Sidefetch.config.transport
      @sidefetch_stubs = StubTransport.new
      Sidefetch.configure { |config| config.transport = @sidefetch_stubs }
      super
    end

    def after_teardown
      super
    ensure
      Sidefetch.configure { |config| config.transport = @sidefetch_real_transport }
    end

    def stub_sidefetch(url, json: nil, body: "", status: 200, headers: {}, stale: false)
      headers = Checks.headers(:headers, json.nil? ? headers : { "content-type" => "application/json", **headers })
      fields = { "state" => "ready", "status" => status, "headers" => headers, "fetched_at" => Clock.unix_ms }
      fields.merge!(Record.failure("http_status", "The service answered #{status}").fields) if status >= 400
      record = Record.new(fields, (json.nil? ? body : JSON.generate(json)).b)
      @sidefetch_stubs.stub(url, Reply.new(state: stale && record.ready? ? :stale : record.state, record:))
    end

    def stub_sidefetch_pending(url) = @sidefetch_stubs.stub(url, Reply.new(state: :pending))

    def stub_sidefetch_failed(url, error: "timeout", message: "The service did not answer in time")
      @sidefetch_stubs.stub(url, Reply.failure(error, message))
    end

    # The requests made so far, as hashes of the daemon's fields. A poll's repeats are left out.
    def sidefetch_requests = @sidefetch_stubs.published

    def sidefetch_hints = @sidefetch_stubs.hints

    def sidefetch_forgotten = @sidefetch_stubs.forgotten

    # In an integration test: polls as the browser would, for the holes in +html+. Returns a hash a hole,
    # with "state" and "html".
    def poll_sidefetch(html = response.body)
      tokens = html.scan(/data-sidefetch-token="([^"]+)"/).flatten
      raise ArgumentError, "There is no hole to poll for" if tokens.empty?

      post Sidefetch.config.poll_path, params: { tokens:, reason: "hint" }, as: :json
      JSON.parse(response.body).fetch("fragments")
    end
  end
end
