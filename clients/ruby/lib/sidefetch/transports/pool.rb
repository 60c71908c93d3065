# frozen_string_literal: true

module Sidefetch
  module Transports
    # Idle connections. A thread that finds none makes one and never waits, so there are as many as there are threads.
    class Pool
      CLOSED = [EOFError, Errno::ECONNRESET, Errno::EPIPE, OpenSSL::SSL::SSLError].freeze

      def initialize(close:, &connect)
        @connect = connect
        @close = close
        @idle = []
        @lock = Mutex.new
      end

      # The work runs again on a new connection if the server had closed a kept one, as it does when it restarts.
      def with(&work)
        kept = @lock.synchronize { @idle.pop }
        use(kept || @connect.call, work)
      rescue *CLOSED
        kept ? use(@connect.call, work) : raise
      end

      def clear = @lock.synchronize { @idle.slice!(0..) }.each(&@close)

      private

      # A connection that raised may have half an answer in it, and those beside it have likely met the same fate.
      def use(connection, work)
        work.call(connection).tap { @lock.synchronize { @idle.push(connection) } }
      rescue StandardError
        clear
        connection.public_send(@close)
        raise
      end
    end
  end
end
