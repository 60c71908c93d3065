# frozen_string_literal: true

module Sidefetch
  module Transports
    # Sends to RabbitMQ from one background thread a process, so that no page ever waits for the broker.
    # The thread starts with the first message and ends with the process.
    class Publisher
      RETRY_SECONDS = (0.25..0.75)
      # RabbitMQ refuses an expiration that is years away.
      LONGEST_LIFE_MS = 24 * 3600 * 1000

      def initialize(config)
        @broker = Settings.broker("AMQP_URL", config.amqp_url)
        @namespace = Settings.namespace("SIDEFETCH_NAMESPACE", config.namespace)
        load_bunny
        @outbox = Outbox.new
        @log = OutageLog.new("RabbitMQ")
        @lock = Mutex.new
      end

      # Returns false if the outbox is full.
      def publish(kind, fields, expires_at:)
        @lock.synchronize { @thread = Thread.new { loop { send_oldest } } unless @thread&.alive? }
        expires_at = [expires_at, Clock.unix_ms + LONGEST_LIFE_MS].min
        @outbox.add(Outbox::Message.new(kind, JSON.generate(fields), expires_at)).tap do |taken|
          @log.down("the outbox is full") unless taken
        end
      end

      def flush(seconds) = @outbox.wait_until_empty(seconds)

      private

      # Here and not in the thread, where a missing gem would go unnoticed.
      def load_bunny
        require "bunny"
      rescue LoadError => e
        raise ConfigurationError, "AMQP_URL and MEMCACHE_SERVERS choose the direct transport, which needs Bunny: " \
                                  "run `bundle add bunny`, or set SIDEFETCH_TRANSPORT=http (#{e.message})"
      end

      def send_oldest
        batch = @outbox.oldest
        wanted = batch.select { |message| message.remaining_ms.positive? }
        deliver(wanted) if wanted.any?
        @outbox.remove(batch.size)
      rescue StandardError => e
        @log.down("#{e.class}: #{e.message}")
        disconnect
        sleep rand(RETRY_SECONDS)
      end

      def deliver(messages)
        unless @session&.usable?
          disconnect
          @session = RabbitSession.new(@broker, @namespace)
          @session.open
        end
        @session.publish(messages)
        @log.up
      end

      def disconnect
        @session&.close
        @session = nil
      end
    end
  end
end
