# frozen_string_literal: true

module Sidefetch
  module Transports
    # Messages that RabbitMQ has not confirmed yet. When it is full, new ones are refused.
    class Outbox
      MAX_MESSAGES = 10_000
      MAX_BYTES = 16 * 1024 * 1024
      BATCH = 200

      Message = Struct.new(:kind, :body, :expires_at) do
        def remaining_ms = expires_at - Clock.unix_ms
      end

      def initialize
        @messages = []
        @bytes = 0
        @lock = Mutex.new
        @changed = ConditionVariable.new
      end

      def add(message)
        change do
          next false if @messages.size >= MAX_MESSAGES || @bytes + message.body.bytesize > MAX_BYTES

          @messages << message
          @bytes += message.body.bytesize
          true
        end
      end

      # Waits for messages and gives the oldest, which stay here until they are removed.
      def oldest
        @lock.synchronize do
          @changed.wait(@lock) while @messages.empty?
          @messages.first(BATCH)
        end
      end

      def remove(count)
        change { @bytes -= @messages.shift(count).sum { |message| message.body.bytesize } }
      end

      def wait_until_empty(seconds)
        deadline = Clock.seconds + seconds
        @lock.synchronize do
          while @messages.any? && (left = deadline - Clock.seconds).positive?
            @changed.wait(@lock, left)
          end
          @messages.empty?
        end
      end

      private

      def change = @lock.synchronize { yield.tap { @changed.broadcast } }
    end
  end
end
