# frozen_string_literal: true

module Sidefetch
  module Transports
    # Bounds what a service in trouble can cost a page.
    #
    # Each call runs on a thread of its own, since socket timeouts cover neither DNS nor a trickle, and they add up.
    # A late call is left to finish. After a failure nobody waits any more: one call at a time goes on unwatched, and
    # the first to succeed in time ends the outage.
    class Patience
      # A failure this old says nothing about the service now.
      MEMORY_SECONDS = 5

      def initialize(service, seconds)
        @seconds = seconds.to_f
        @log = OutageLog.new(service)
        @unwatched = []
        @failed_at = nil
        @lock = Mutex.new
      end

      # Returns the block's value or raises Unavailable. +hold+ is how much longer the service was asked to take.
      def call(hold: 0, &work)
        limit = @seconds + hold
        raise Unavailable if probe_instead?(limit, work)

        thread = start(limit, work)
        give_up_on(thread, limit) unless thread.join(limit)
        thread.value.is_a?(StandardError) ? raise(Unavailable) : thread.value
      end

      def flush(seconds)
        deadline = Clock.seconds + seconds
        @lock.synchronize { @unwatched.dup }.all? { |thread| thread.join([deadline - Clock.seconds, 0].max) }
      end

      private

      def probe_instead?(limit, work)
        @lock.synchronize do
          @unwatched.select!(&:alive?)
          next false unless @failed_at && (@unwatched.any? || Clock.seconds - @failed_at < MEMORY_SECONDS)

          @unwatched << start(limit, work) if @unwatched.empty?
          true
        end
      end

      def start(limit, work)
        deadline = Clock.seconds + limit
        Thread.new do
          work.call.tap { Clock.seconds <= deadline ? succeeded : failed(too_slow(limit)) }
        rescue StandardError => e
          failed("#{e.class}: #{e.message}")
          e
        end
      end

      def give_up_on(thread, limit)
        @lock.synchronize { @unwatched << thread }
        failed(too_slow(limit))
        raise Unavailable
      end

      def too_slow(limit) = "no answer in #{(limit * 1000).round} ms (SIDEFETCH_READ_TIMEOUT)"

      def succeeded
        @failed_at = nil
        @log.up
      end

      def failed(reason)
        @failed_at = Clock.seconds
        @log.down(reason)
      end
    end
  end
end
