# frozen_string_literal: true

module Sidefetch
  module Transports
    # Bounds what a service in trouble can cost a page.
    #
    # Each call runs on a thread of its own, since socket timeouts cover neither DNS nor a trickle, and they add up.
    # A late call is left to finish. After a failure one call at a time goes through as a probe, for which its caller
    # waits only briefly, and the others fail at once. The first success ends that.
    class CircuitBreaker
      # A failure this old says nothing about the service now.
      MEMORY_SECONDS = 5
      # What an answer gets to arrive whole, once it has begun to.
      TRANSFER_SECONDS = 2
      # The timeout is counted in this many waits, so that time in which other threads kept Ruby busy counts for little.
      SLICES = 10
      PROBE_SLICES = 2

      # The work sets +answering+ when the service has begun to answer.
      Call = Struct.new(:thread, :answering, :late)

      def initialize(service, timeout)
        @timeout = timeout.to_f
        @log = OutageLog.new(service)
        @late = []
        @probe = @failed_at = nil
        @lock = Mutex.new
      end

      # Returns the block's value or raises Unavailable. +hold+ is how much longer the service was asked to take.
      # A caller that can wait that long is never turned away, and is no probe: it would keep the others out meanwhile.
      def call(hold: 0, &work)
        call, slices = hold.positive? ? [start(work), SLICES] : admit(work)
        give_up_on(call) unless finishes?(call, hold, slices)
        call.thread.value.is_a?(StandardError) ? raise(Unavailable) : call.thread.value
      end

      def flush(seconds)
        deadline = Clock.seconds + seconds
        @lock.synchronize { @late.dup }.all? { |thread| thread.join([deadline - Clock.seconds, 0].max) }
      end

      private

      def admit(work)
        @lock.synchronize do
          probing = @probe&.thread&.alive?
          next [start(work), SLICES] unless @failed_at && (probing || Clock.seconds - @failed_at < MEMORY_SECONDS)
          raise Unavailable if probing

          [@probe = start(work), PROBE_SLICES]
        end
      end

      def start(work)
        Call.new.tap do |call|
          began = Clock.seconds
          call.thread = Thread.new do
            work.call(call).tap { call.late && Clock.seconds - began > @timeout ? succeeded_late : succeeded }
          rescue StandardError => e
            failed(e.is_a?(Unavailable) ? e.message : "#{e.class}: #{e.message}")
            e
          end
        end
      end

      def finishes?(call, hold, slices)
        call.thread.join(hold) || slices.times.any? { call.thread.join(@timeout / SLICES) } ||
          (call.answering && call.thread.join(TRANSFER_SECONDS))
      end

      def give_up_on(call)
        call.late = true
        @lock.synchronize { @late = @late.select(&:alive?) << call.thread }
        silence = "no answer in #{(@timeout * 1000).round} ms (SIDEFETCH_READ_TIMEOUT)"
        failed(call.answering ? "an answer stalled on its way" : silence) unless call.equal?(@probe)
        raise Unavailable
      end

      def succeeded
        @failed_at = nil
        @log.up
      end

      # The service is there, so the next caller may try. Only an answer in time is worth logging as its return.
      def succeeded_late = @failed_at = nil

      def failed(reason)
        @failed_at = Clock.seconds
        @log.down(reason)
      end
    end
  end
end
