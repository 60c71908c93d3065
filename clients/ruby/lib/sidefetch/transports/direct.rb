# frozen_string_literal: true

module Sidefetch
  module Transports
    # Reads memcached and publishes to RabbitMQ.
    class Direct
      HINT_LIFE_MS = 60_000
      # Long enough for a request whose caller has no time left, or whose answer is stale, to reach a worker.
      SHORTEST_LIFE_MS = 1000
      KEEP_AGAIN_SECONDS = 10

      def initialize(config)
        raise ConfigurationError, "The direct transport needs AMQP_URL and MEMCACHE_SERVERS" unless config.servers?

        @store = Memcached.new(config)
        @skew = ClockSkew.new
        @keep_requests = Throttle.new(KEEP_AGAIN_SECONDS)
        @publisher = Publisher.new(config)
        @pusher = Pusher.new(config.pusher_url) if config.pusher_url
        @pusher_api = HttpEndpoint.new("Pusher", config.read_timeout) { @pusher.url } if @pusher
      end

      # memcached cannot hold a read until a key appears, so +hold+ is left to the caller's retries.
      def ask(lookups, **)
        records = @store.read(lookups.map(&:request))
        lookups.zip(records).map { |lookup, record| reply(lookup, record, degraded: false) }
      rescue Unavailable
        lookups.map { |lookup| reply(lookup, nil, degraded: true) }
      end

      def forget(request)
        @store.forget(request)
      rescue Unavailable
        false
      end

      def hint(channel)
        return @publisher.publish(:hint, { channel: }, expires_at: Clock.unix_ms + HINT_LIFE_MS) unless @pusher

        @pusher_api.post(*@pusher.signed_hint(channel)).is_a?(Net::HTTPSuccess)
      rescue Unavailable
        false
      end

      def flush(seconds) = [@publisher, @store, @pusher_api].compact.map { |part| part.flush(seconds) }.all?

      private

      def reply(lookup, record, degraded:)
        @skew.note_record(record) if record
        answer = Answer.new(record, lookup, Clock.unix_ms)
        return answer.reply(degraded:) unless lookup.may_publish

        if answer.publish?
          published = publish(lookup, lookup.message)
          return answer.reply(published:, degraded: degraded || !published)
        end
        keep_longer(lookup) if answer.outlives_record?
        answer.reply(degraded:)
      end

      # A worker lengthens the record's life. Nobody waits for that, so it names no channel.
      def keep_longer(lookup)
        return unless @keep_requests.allow?([lookup.request.digest, lookup.ttl_ms, lookup.stale_ms])

        publish(lookup, lookup.message.except("channel"))
      end

      def publish(lookup, message)
        @publisher.publish(:request, message, expires_at: [lookup.deadline, Clock.unix_ms + SHORTEST_LIFE_MS].max)
      end
    end
  end
end
