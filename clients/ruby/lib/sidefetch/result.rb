# frozen_string_literal: true

module Sidefetch
  # Where a request stands: exactly one of pending, ready, stale and failed.
  class Result
    attr_reader :state

    def initialize(reply, wait = nil, channel = nil)
      @state = reply.state
      @record = reply.record
      @wait = wait
      @channel = channel
    end

    def pending? = state == :pending

    def ready? = state == :ready

    def stale? = state == :stale

    def failed? = state == :failed

    # Ready or stale: there is a good answer to show.
    def ok? = ready? || stale?

    def status = field("status")

    def headers = field("headers") || {}

    # Where redirects ended, if there were any.
    def final_url = field("url")

    def truncated? = field("truncated") == true

    def fetched_at = field("fetched_at")&.then { |ms| Time.at(0, ms, :millisecond) }

    # A code such as "timeout" or "http_status".
    def error = field("error")

    # A sentence for logs. It may name hosts, so it is not for visitors.
    def message = field("message")

    def bytes
      body = @record&.body if ok? || status
      body || raise(NoAnswer, self)
    end

    def text = @text ||= Charset.decode(bytes, headers["content-type"])

    def json(**options) = JSON.parse(text, **options)

    # Safe to hand to a browser: it has none of the service's headers, error bodies or messages.
    def as_json(*)
      details = if pending? then how_to_wait
                elsif failed? then { "error" => error }
                else
                  { "status" => status, "body" => text }
                end
      { "state" => state.name, **details }
    end

    def to_json(*) = JSON.generate(as_json)

    def inspect = "#<#{[self.class.name, state, status, error].compact.join(' ')}>"

    private

    def field(name) = @record&.[](name)

    def how_to_wait
      { "channel" => @channel, "ticket" => @wait.ticket, "connection" => BrowserConnection.new(Sidefetch.config).to_h }
    end
  end
end
