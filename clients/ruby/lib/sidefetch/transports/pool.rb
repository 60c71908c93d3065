# frozen_string_literal: true

module Sidefetch
  module Transports
    # Idle connections. A thread that finds none makes one and never waits, so there are as many as there are threads.
    class Pool
      def initialize(close:, &connect)
        @connect = connect
        @close = close
        @idle = []
        @lock = Mutex.new
      end

      # A connection that raised may have half an answer in it, so it is not used again.
      def with
        connection = @lock.synchronize { @idle.pop } || @connect.call
        value = yield connection
        @lock.synchronize { @idle.push(connection) }
        value
      rescue StandardError
        connection&.public_send(@close)
        raise
      end
    end
  end
end
