# frozen_string_literal: true

module Sidefetch
  # One call to a web service, checked. +fields+ are those of the daemon's JSON message.
  class Request
    CHECKS = {
      method: :http_method, idempotent: :flag, headers: :headers, body: :text, credential: :label,
      expect: :expectations, max_bytes: :count, public_only: :flag, ttl: :seconds, stale: :seconds, timeout: :seconds,
      channel: :channel, asked_at: :count
    }.freeze
    # The daemon parses a URL as browsers do. Only what it is sure to refuse is kept from it.
    URL = %r{\A[\x00-\x20]*+https?:[/\\]*+(?>[^/\\?#]*@)?[^/\\?#\x00-\x20]++(?:[/\\?#]|[\x00-\x20]*\z)}i
    NOT_BLANK = /[^[:space:]\uFEFF\u200B]/
    # The daemon takes 256 KiB, of which the channel and times need their share.
    MAX_BYTES = (256 * 1024) - 512
    # Leaves a URL of any usual length room.
    MAX_FIELD_BYTES = MAX_BYTES - (32 * 1024)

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

      text = trim(Checks.utf8(url.to_s).to_s)
      text if URL.match?(text.delete("\t\r\n")) && JSON.generate([fields, text]).bytesize <= MAX_BYTES
    end

    def trim(text)
      first = text.index(NOT_BLANK)
      first ? text[first..text.rindex(NOT_BLANK)] : ""
    end
  end
end
