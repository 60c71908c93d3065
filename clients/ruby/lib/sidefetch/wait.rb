# frozen_string_literal: true

module Sidefetch
  # What one action or one fragment is waiting for: its channel, its requests, and whether anything is still missing.
  class Wait
    REPUBLISH_MS = 10_000
    # The least time for which the store keeps a record. A page that was away for longer may have missed its answer.
    KEPT_MS = 60_000
    # Ends the wait of a page that never looks in time.
    MAX_RENEWALS = 3
    TICKETS = Seal.new("sidefetch ticket")

    def self.current = Thread.current[:sidefetch_wait]

    attr_reader :request_times, :republish

    # +republish+ says when a request goes out again in case it was lost: +:never+ after a hint, which shows that all
    # is well, +:now+ when the daemon may have restarted, and otherwise +:periodically+.
    def initialize(enclosing: nil, channel: nil, entries: {}, republish: enclosing&.republish || :periodically)
      @enclosing = enclosing
      @channel = channel
      @request_times = RequestTimes.new(entries, enclosing: enclosing&.request_times)
      @republish = republish
      @began_at = Clock.unix_ms
      @pending = @degraded = @fragment = false
    end

    # With +fragment+, the block will be run again if it meets something that is pending.
    def during(fragment: false)
      previous = Wait.current
      Thread.current[:sidefetch_wait] = self
      @fragment = fragment
      yield
    ensure
      Thread.current[:sidefetch_wait] = previous
    end

    def channel = @channel ||= @enclosing&.channel || Channel.generate

    def fragment? = @fragment

    def pending? = @pending

    # No hint may come, so the page should poll by the clock.
    def degraded? = @degraded

    # Until the first of the pending requests times out, which no hint announces. Nil if there is none.
    def remaining_ms = @deadline && [@deadline - Clock.unix_ms, 0].max

    def pending!(degraded: false)
      @pending = true
      @degraded = true if degraded
    end

    def lookup(request)
      now = Clock.unix_ms
      entry = request_times[request]
      Lookup.new(request:, channel: request.fields.fetch("channel") { channel },
                 asked_at: request.fields["asked_at"] || entry&.asked_at || now,
                 may_publish: entry&.published_at.nil? || maybe_lost?(entry, now))
    end

    # Starts a request's time afresh if it ran out while the page was not looking. Returns nil if it does not.
    def renew(lookup, reply)
      entry = request_times[lookup.request]
      now = Clock.unix_ms
      return unless entry && reply.timeout? && entry.unwatched_ms(now) >= KEPT_MS && entry.renewals.to_i < MAX_RENEWALS

      request_times[lookup.request] = RequestTimes::Entry.new(now, nil, now, entry.renewals.to_i + 1, entry.machine)
    end

    # Makes a request due again if a forget may have taken the answer to its publication. Returns nil if not.
    # A tombstone is newer if the publication did not meet it, which holds whichever machine's clock stamped it.
    def reopen(lookup, reply)
      return if reply.forgotten_at.nil? || reply.published || (lookup.may_publish && reply.degraded)

      entry = request_times[lookup.request] || RequestTimes::Entry.new(lookup.asked_at)
      return if entry.forgotten_at == reply.forgotten_at

      request_times[lookup.request] = entry.tap { _1.published_at = nil }
    end

    # A hit starts no clock: if its record expires while the fragment waits for something else, it is asked for anew.
    def note(lookup, reply)
      entry = request_times[lookup.request]
      return unless reply.pending? || reply.published || entry

      machine = Machine.after(entry&.machine)
      request_times[lookup.request] = noted(entry, lookup, reply, machine)
      await(lookup, machine) if reply.pending?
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

    private

    def noted(entry, lookup, reply, machine)
      RequestTimes::Entry.new(lookup.asked_at, published_at(entry, lookup, reply), Clock.unix_ms, entry&.renewals,
                              machine, reply.forgotten_at || entry&.forgotten_at)
    end

    def maybe_lost?(entry, now)
      return true if Machine.elsewhere?(entry.machine) || entry.unwatched_ms(now) >= KEPT_MS
      return entry.published_at <= @began_at if republish == :now

      republish == :periodically && now - entry.published_at >= REPUBLISH_MS
    end

    # A request that an outage kept from going out is still owed, whatever prompts the next poll.
    def published_at(entry, lookup, reply)
      return Clock.unix_ms if reply.published

      entry&.published_at unless lookup.may_publish && reply.degraded
    end

    def await(lookup, machine)
      @deadline = [@deadline, lookup.deadline].compact.min
      # Each machine hints only the browsers that are connected to it.
      @degraded = true if machine == Machine::SEVERAL
    end
  end
end
