# frozen_string_literal: true

module Sidefetch
  # The rule for which record answers a lookup. The daemon runs the same table of cases.
  class Answer
    RECENT_FAILURE_MS = 5000

    def initialize(record, lookup, now)
      @record = record
      @lookup = lookup
      @now = now
    end

    # One of :record, :stale, :last_error, :timeout and :pending.
    def gets
      return :record if current?
      return :stale if within_stale?
      return :last_error if refresh_just_failed?

      @now >= @lookup.deadline ? :timeout : :pending
    end

    def publish? = gets == :pending || (gets == :stale && !refresh_just_failed?)

    # The store may drop the record while this caller would still take it, unless a worker is told.
    def outlives_record?
      return false unless %i[record stale].include?(gets) && @record.ready? && @record["keep_until"]

      fresh_until + @lookup.stale_ms > @record["keep_until"]
    end

    def reply(**delivery)
      case gets
      when :record then Reply.new(state: @record.state, record: @record, **delivery)
      when :stale then Reply.new(state: :stale, record: @record, **delivery)
      when :pending then Reply.new(state: :pending, forgotten_at: @record&.forgotten_at, **delivery)
      when :timeout then Reply.failure("timeout", "No answer arrived in time")
      else Reply.failure(last_error["error"], last_error["message"], status: last_error["status"])
      end
    end

    private

    def current? = @record && (@record["fetched_at"] >= @lookup.asked_at || @now < fresh_until)

    def within_stale? = @record&.ready? && @now < stale_until

    # The service's own stale-while-revalidate is for a caller that leaves both lifetimes to it.
    def stale_until
      by_service = @record["stale_until"] unless @lookup.request.fields.keys.intersect?(%w[ttl stale])
      by_service || (fresh_until + @lookup.stale_ms)
    end

    def refresh_just_failed?
      last_error && (last_error["at"] >= @lookup.asked_at || @now - last_error["at"] < RECENT_FAILURE_MS)
    end

    def last_error = @record&.[]("last_error")

    def fresh_until
      ttl_ms = @lookup.ttl_ms if @record.ready?
      ttl_ms ? @record["fetched_at"] + ttl_ms : @record["fresh_until"]
    end
  end
end
