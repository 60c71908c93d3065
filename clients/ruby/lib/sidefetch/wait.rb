# frozen_string_literal: true

module Sidefetch
  # What one action or one fragment is waiting for: its channel, its requests, and whether anything is still missing.
  class Wait
    REPUBLISH_MS = 10_000
    TICKETS = Seal.new("sidefetch ticket")

    def self.current = Thread.current[:sidefetch_wait]

    attr_reader :request_times

    # +republish+ lets a request go out again in case it was lost, which a poll that follows a hint must not do.
    def initialize(enclosing: nil, channel: nil, entries: {}, republish: enclosing.nil? || enclosing.republish?)
      @enclosing = enclosing
      @channel = channel
      @request_times = RequestTimes.new(entries, enclosing: enclosing&.request_times)
      @republish = republish
      @pending = @degraded = false
    end

    def during
      previous = Wait.current
      Thread.current[:sidefetch_wait] = self
      yield
    ensure
      Thread.current[:sidefetch_wait] = previous
    end

    def channel = @channel ||= @enclosing&.channel || Channel.generate

    def republish? = @republish

    def pending? = @pending

    def degraded? = @degraded

    def pending!(degraded: false)
      @pending = true
      @degraded = true if degraded
    end

    def lookup(request)
      now = Clock.unix_ms
      asked_at, published_at = request_times[request]
      Lookup.new(request:, channel: request.fields.fetch("channel") { channel },
                 asked_at: request.fields["asked_at"] || asked_at || now,
                 may_publish: published_at.nil? || (republish? && now - published_at >= REPUBLISH_MS))
    end

    # A hit starts no clock: if its record expires while the fragment waits for something else, it is asked for anew.
    def note(lookup, reply)
      return unless reply.pending? || reply.published || request_times[lookup.request]

      published_at = reply.published ? Clock.unix_ms : request_times[lookup.request]&.last
      request_times.note(lookup.request, lookup.asked_at, published_at)
    end

    def ticket
      TICKETS.close([channel, request_times.entries], expires_at: Seal.expiry)
    end

    # A ticket that does not open starts a new wait: it grants nothing, so there is nothing to refuse.
    def resume(ticket)
      channel, entries = TICKETS.open(ticket)
      return unless channel

      @channel = channel
      request_times.entries.merge!(entries) { |_, known, _| known }
    end
  end
end
