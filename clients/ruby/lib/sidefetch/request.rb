# frozen_string_literal: true

module Sidefetch
  # One call to a web service, checked. +fields+ are those of the daemon's JSON message.
  class Request
    CHECKS = {
      method: :http_method, idempotent: :flag, headers: :headers, body: :text, credential: :label,
      expect: :expectations, max_bytes: :count, public_only: :flag, ttl: :seconds, stale: :seconds, timeout: :seconds,
      channel: :channel, asked_at: :count
    }.freeze
    URL = %r{\A(?i:https?)://[^ /?#[:cntrl:]]+(?:[/?#][^[:cntrl:]]*)?\z}
    MAX_URL_BYTES = 16 * 1024
    # The daemon takes 256 KiB, of which the URL, channel and times need their share.
    MAX_FIELD_BYTES = (256 * 1024) - (2 * MAX_URL_BYTES) - 512

    attr_reader :fields

    def self.from(url_or_hash, defaults = {})
      return new(url_or_hash, **defaults) unless url_or_hash.is_a?(Hash)

      options = defaults.merge(url_or_hash.transform_keys(&:to_sym))
      raise ArgumentError, "a request needs a url" unless options.key?(:url)

      new(options.delete(:url), **options)
    end

    def initialize(url, json: nil, **options)
      @fields = options.filter_map { |name, value| check(name, value) }.to_h
      add_json(json) unless json.nil?
      check_together
      @fields["url"] = usable_url(url)
    end

    # False where the URL is no use. That is a failed result and not an exception, since users type URLs.
    def fetchable? = !url.nil?

    def url = fields["url"]

    def digest = @digest ||= Key.digest(fields)

    def inspect = "#<#{self.class.name} #{digest}>"

    private

    def check(name, value)
      kind = CHECKS.fetch(name) { raise ArgumentError, "unknown option #{name.inspect}: use #{CHECKS.keys.join(', ')}" }
      return [name.name, Checks.public_send(kind, name, value)] unless value.nil?

      # No channel, said outright, only warms the store.
      ["channel", nil] if name == :channel
    end

    def add_json(value)
      raise ArgumentError, "give body: or json:, not both" if fields.key?("body")

      fields["body"] = JSON.generate(value)
      fields["headers"] = { "content-type" => "application/json" }.merge(fields.fetch("headers", {}))
    end

    def check_together
      post = fields["method"] == "POST"
      if post && !fields["idempotent"]
        raise ArgumentError, "a POST needs idempotent: true, because it may be shared, repeated or never sent"
      end
      raise ArgumentError, "only a POST has a body" if fields.key?("body") && !post
      return if JSON.generate(fields).bytesize <= MAX_FIELD_BYTES

      raise ArgumentError, "a request's body and headers may take #{MAX_FIELD_BYTES / 1024} KiB"
    end

    def usable_url(url)
      raise ArgumentError, "url must be a String or URI, not #{url.class}" unless url in String | URI::Generic | nil

      text = Checks.utf8(url.to_s)
      text if text && text.bytesize <= MAX_URL_BYTES && URL.match?(text)
    end
  end
end
