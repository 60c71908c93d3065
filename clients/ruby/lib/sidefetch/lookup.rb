# frozen_string_literal: true

module Sidefetch
  # A request as one page asks it: since when, on which channel, and whether it may be published now.
  Lookup = Struct.new(:request, :channel, :asked_at, :may_publish, keyword_init: true) do
    def ttl_ms = request.fields["ttl"]&.*(1000)

    def stale_ms = request.fields.fetch("stale", 0) * 1000

    def timeout = request.fields.fetch("timeout") { Sidefetch.config.timeout.to_f }

    def deadline = asked_at + (timeout * 1000).round

    def message = request.fields.merge("channel" => channel, "asked_at" => asked_at, "timeout" => timeout).compact
  end
end
