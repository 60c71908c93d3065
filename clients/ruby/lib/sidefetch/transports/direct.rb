# frozen_string_literal: true

module Sidefetch
  module Transports
    # Reads memcached and publishes to RabbitMQ.
    class Direct
      HINT_LIFE_MS = 60_000
      # Long enough for a request whose caller has no time left, or whose answer is stale, to reach a worker.
      SHORTEST_LIFE_MS = 1000

      def initialize(config)
        @store = Memcached.new(config)
        @publisher = Publisher.new(config)
        @pusher = Pusher.new(config.pusher_url) if config.pusher_url
        @pusher_api = HttpEndpoint.new("Pusher", @pusher.uri, config.read_timeout) if @pusher
      end

      # memcached cannot hold a read until a key appears, so +hold+ is left to the caller's retries.
      def ask(lookups, **)
        records = @store.read(lookups.map(&:request))
        lookups.zip(records).map { |lookup, record| reply(lookup, record, degraded: false) }
      rescue Unavailable
        lookups.map { |lookup| reply(lookup, nil, degraded: true) }
      end

      def forget(request)
        @store.delete(request)
        true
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
        now = Clock.unix_ms
        answer = Answer.new(record, lookup, now)
        return answer.reply(degraded:) unless answer.publish? && lookup.may_publish

        expires_at = [lookup.deadline, now + SHORTEST_LIFE_MS].max
        published = @publisher.publish(:request, lookup.message, expires_at:)
        answer.reply(published:, degraded: degraded || !published)
      end
    end
  end
end
