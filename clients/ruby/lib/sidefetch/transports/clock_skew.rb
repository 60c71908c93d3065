# frozen_string_literal: true

require "time"

module Sidefetch
  module Transports
    # How far the daemon's clock is ahead of this machine's, as far as its answers prove.
    class ClockSkew
      # A Date header is in whole seconds, and servers keep one a little longer than it is true.
      DATE_MS = 1250
      WORTH_LOGGING_MS = 1000

      # It errs low, since a request that seems to be asked too late is not answered by its own fetch.
      attr_reader :offset_ms

      def initialize
        @offset_ms = 0
        @throttle = Throttle.new(3600)
      end

      # +date+ is the header of the answer to a call that began at +sent_at+.
      def note_date(date, sent_at)
        theirs = Time.httpdate(date.to_s).to_i * 1000
        least = theirs - Clock.unix_ms
        return if offset_ms.between?(least, theirs + DATE_MS - sent_at)

        report(@offset_ms = least)
      rescue ArgumentError
        nil
      end

      # A record can prove only that this clock is behind.
      def note_record(record) = report([record["fetched_at"] - Clock.unix_ms, 0].max)

      private

      def report(offset_ms)
        return unless offset_ms.abs >= WORTH_LOGGING_MS && @throttle.allow?(:log)

        Sidefetch.config.logger.warn(
          "Sidefetch: this machine's clock is about #{(offset_ms.abs / 1000.0).round} s " \
          "#{offset_ms.positive? ? 'behind' : 'ahead of'} the daemon's, which shifts ttl and timeout. Run NTP on both."
        )
      end
    end
  end
end
