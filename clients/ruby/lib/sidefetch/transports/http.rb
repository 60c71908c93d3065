# frozen_string_literal: true

module Sidefetch
  module Transports
    # Asks a gateway's HTTP API, which reads the store and publishes on our behalf.
    class Http
      # The gateway's limits for one call.
      BATCH = 100
      BATCH_BYTES = 1024 * 1024
      LONGEST_HOLD = 25

      def initialize(config)
        name = config.own_daemon? ? "the daemon" : "the gateway at #{Gateway.url(config).authority}"
        @gateway = HttpEndpoint.new(name, config.read_timeout, Gateway.authorization(config)) { Gateway.url(config) }
        @skew = ClockSkew.new
      end

      # Whether to publish is said once a call, so the two kinds go apart. Holding one batch would delay the next.
      def ask(lookups, hold:)
        batches = lookups.group_by(&:may_publish).values.flat_map { |group| split(group) }
        hold = batches.one? ? [hold, LONGEST_HOLD].min.round(3) : 0
        replies = {}.compare_by_identity
        batches.each { |batch| batch.zip(fetch(batch, hold)) { |lookup, reply| replies[lookup] = reply } }
        replies.values_at(*lookups)
      end

      def forget(request) = accepted?("/v1/forget", request.fields.compact)

      def hint(channel) = accepted?("/v1/hint", { channel: })

      def flush(seconds) = @gateway.flush(seconds)

      private

      def split(lookups)
        lookups.each_slice(BATCH).flat_map do |batch|
          fits = batch.one? || JSON.generate(batch.map { |lookup| message(lookup) }).bytesize <= BATCH_BYTES
          fits ? [batch] : batch.each_slice((batch.size + 1) / 2).flat_map { |half| split(half) }
        end
      end

      # A held call always publishes, since only then does the gateway queue it again when it meets a forget.
      def fetch(lookups, hold)
        publish = lookups.first.may_publish || hold.positive?
        code, answer = post(fetch_path(publish, hold), lookups.map { |lookup| message(lookup) }, hold:)
        return answer.map { |fields| reply(fields, publish, code, hold) } if code < 300

        lookups.map { Reply.failure("invalid_request", answer["message"]) }
      rescue Unavailable
        lookups.map { |lookup| Answer.new(nil, lookup, Clock.unix_ms).reply(degraded: true) }
      end

      def fetch_path(publish, hold) = "/v1/fetch?publish=#{publish}#{"&wait=#{hold}" if hold.positive?}"

      # The gateway judges by its own clock.
      def message(lookup) = lookup.message.merge("asked_at" => [lookup.asked_at + @skew.offset_ms, 0].max)

      # A record that went while a 200 was being sent is pending, though nothing was queued and no hint will come.
      # A tombstone that ends a held call may be newer than what the call queued.
      def pending(forgotten_at, publish, code, hold)
        published = publish && code == 202 && !(forgotten_at && hold.positive?)
        Reply.new(state: :pending, published:, degraded: code == 200, forgotten_at:)
      end

      def reply(fields, publish, code, hold)
        return pending(fields["forgotten_at"], publish, code, hold) if fields["state"] == "pending"

        body = fields.delete("body")&.b || fields.delete("body_base64")&.unpack1("m")
        record = Record.new(fields, body)
        return Reply.new(state: :stale, record:, published: publish) if fields["stale"]

        Reply.new(state: record.state, record:)
      end

      def accepted?(path, fields)
        post(path, fields).first == 200
      rescue Unavailable
        false
      end

      def post(path, message, hold: 0)
        sent_at = Clock.unix_ms
        response = @gateway.post(path, JSON.generate(message), hold:)
        @skew.note_date(response["date"], sent_at)
        case (code = response.code.to_i)
        when 200, 202, 400, 413 then [code, JSON.parse(response.body)]
        when 408, 429 then raise Unavailable
        when 401, 403 then raise ConfigurationError, "The gateway refused SIDEFETCH_SECRET"
        else raise ConfigurationError, "SIDEFETCH_URL is not a Sidefetch gateway: it answered #{code}"
        end
      rescue JSON::ParserError
        raise ConfigurationError, "SIDEFETCH_URL is not a Sidefetch gateway: its #{code} answer was not JSON"
      end
    end
  end
end
