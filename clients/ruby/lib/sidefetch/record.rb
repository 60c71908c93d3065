# frozen_string_literal: true

require "zlib"

module Sidefetch
  # What the daemon stored for a request: its fields, and the body as the service sent it.
  class Record
    TOMBSTONE_SECONDS = 24 * 3600

    attr_reader :fields, :body

    class << self
      # Returns nil for anything that is not a record, so that the request is fetched again.
      def parse(stored)
        head, _, body = stored.b.partition("\n")
        fields = JSON.parse(head.force_encoding("UTF-8"))
        new(fields, fields["encoding"] == "gzip" ? Zlib.gunzip(body).b : body) if complete?(fields)
      rescue JSON::ParserError, Zlib::Error
        nil
      end

      def failure(error, message, status: nil)
        new({ "state" => "failed", "error" => error, "message" => message, "status" => status }.compact, nil)
      end

      # Takes a forgotten record's place. It answers nobody, and makes a fetch that is running start again.
      def tombstone(now)
        keep_until = now + (TOMBSTONE_SECONDS * 1000)
        fields = failure("forgotten", "The record was forgotten").fields
        "#{JSON.generate(fields.merge(fetched_at: 0, fresh_until: 0, keep_until:))}\n"
      end

      private

      def complete?(fields)
        fields.is_a?(Hash) && %w[ready failed].include?(fields["state"]) &&
          fields.values_at("fetched_at", "fresh_until").all?(Integer)
      end
    end

    def initialize(fields, body)
      @fields = fields
      @body = body
    end

    def [](name) = fields[name]

    def ready? = fields["state"] == "ready"

    def state = ready? ? :ready : :failed

    # Nil unless this is a tombstone.
    def forgotten_at = (fields["keep_until"].to_i - (TOMBSTONE_SECONDS * 1000) if fields["error"] == "forgotten")
  end
end
