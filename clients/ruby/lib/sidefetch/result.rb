# frozen_string_literal: true

module Sidefetch
  # Where a request stands: exactly one of pending, ready, stale and failed.
  class Result
    attr_reader :state

    def initialize(reply, request = nil, wait = nil)
      @state = reply.state
      @record = reply.record
      @request = request
      @wait = wait
    end

    def pending? = state == :pending

    def ready? = state == :ready

    def stale? = state == :stale

    def failed? = state == :failed

    # Ready or stale: there is a good answer to show.
    def ok? = ready? || stale?

    def status = answer("status")

    def headers = answer("headers") || {}

    # Where redirects ended, if there were any.
    def final_url = answer("url")

    def truncated? = answer("truncated") == true

    def fetched_at = answer("fetched_at")&.then { |ms| Time.at(0, ms, :millisecond) }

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

    def inspect = "#<#{[self.class.name, state, field('status'), error].compact.join(' ')}>"

    # For the gem's own use: the failed call and its cause, as the log has them.
    def failure_summary = Log.failure(@request.fields, @record)

    private

    def field(name) = @record&.[](name)

    # A fragment that went on with nil might cache what it made of that.
    def answer(name) = pending? && Wait.current&.fragment? ? raise(Waiting) : field(name)

    def how_to_wait
      { "channel" => @request.fields.fetch("channel") { @wait.channel }, "ticket" => @wait.ticket,
        "connection" => BrowserConnection.new(Sidefetch.config).to_h }
    end
  end
end
