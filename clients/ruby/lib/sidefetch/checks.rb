# frozen_string_literal: true

module Sidefetch
  # Turns each of a caller's values into its wire form, or raises ArgumentError.
  # Messages quote no header value or body, since those may be secret.
  module Checks
    HEADER_NAME = /\A[!#$%&'*+\-.^_`|~0-9a-z]+\z/
    METHODS = %w[GET HEAD POST].freeze

    class << self
      def http_method(name, value)
        verb = value.to_s.upcase
        METHODS.include?(verb) ? verb : refuse(name, "GET, HEAD or POST")
      end

      def text(name, value)
        (value.is_a?(String) && utf8(value)) || refuse(name, "a String of UTF-8 text")
      end

      def label(name, value) = text(name, value.is_a?(Symbol) ? value.name : value)

      def flag(name, value) = [true, false].include?(value) ? value : refuse(name, "true or false")

      def count(name, value) = value.is_a?(Integer) && value.positive? ? value : refuse(name, "a positive Integer")

      def channel(_name, value) = Channel.check(value)

      def seconds(name, value)
        number = value.is_a?(Numeric) ? value.to_f : Float::NAN
        refuse(name, "a number of seconds, 0 or more") unless number.finite? && number >= 0
        number == number.to_i ? number.to_i : number
      end

      def headers(name, value)
        checked = pairs(name, value).to_h { |key, content| header(key.downcase, content) }
        checked.size == value.size ? checked : refuse(name, "free of names that differ only in case")
      end

      def expectations(name, value)
        pairs(name, value).to_h do |pointer, wanted|
          refuse(name, 'keyed by JSON pointers such as "/status"') unless pointer.empty? || pointer.start_with?("/")
          next [pointer, wanted] if wanted in Integer | true | false

          [pointer, text("#{name} #{pointer}, if not an Integer or a boolean,", wanted)]
        end
      end

      # Returns nil for bytes that are not text.
      def utf8(string)
        converted = string.encoding == Encoding::BINARY ? string.dup.force_encoding("UTF-8") : string.encode("UTF-8")
        converted if converted.valid_encoding?
      rescue EncodingError
        nil
      end

      private

      def header(name, value)
        raise ArgumentError, "#{name.inspect} is not a header name" unless HEADER_NAME.match?(name)

        content = text("header #{name}", value)
        content.match?(/[\x00-\x08\x0a-\x1f\x7f]/) ? refuse("header #{name}", "one line of text") : [name, content]
      end

      def pairs(name, value)
        refuse(name, "a Hash") unless value.is_a?(Hash)
        value.map { |key, content| [label("a key of #{name}", key), content] }
      end

      def refuse(name, wanted) = raise(ArgumentError, "#{name} must be #{wanted}")
    end
  end
end
