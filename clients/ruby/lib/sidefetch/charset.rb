# frozen_string_literal: true

module Sidefetch
  # Decodes a body by its byte order mark, else its Content-Type, else its XML or HTML declaration, else as UTF-8.
  module Charset
    MARKS = { "\xEF\xBB\xBF".b => "UTF-8", "\xFF\xFE".b => "UTF-16LE", "\xFE\xFF".b => "UTF-16BE" }.freeze
    IN_HEADER = /charset\s*=\s*["']?([\w.:-]+)/i
    IN_MARKUP = /\A\s*<(?:\?xml[^>]*encoding|.*?\bmeta[^>]*charset)\s*=\s*["']?([\w.:-]+)/imn
    ALIASES = { "latin1" => "ISO-8859-1", "utf8" => "UTF-8" }.freeze

    class << self
      # Always valid UTF-8: what cannot be decoded becomes U+FFFD.
      def decode(bytes, content_type)
        mark, name = MARKS.find { |prefix, _| bytes.start_with?(prefix) }
        name ||= content_type.to_s[IN_HEADER, 1] || bytes.byteslice(0, 1024)[IN_MARKUP, 1] || "UTF-8"
        transcode(bytes.delete_prefix(mark || ""), name)
      end

      private

      def transcode(bytes, name)
        bytes.encode("UTF-8", ALIASES.fetch(name.downcase, name), invalid: :replace, undef: :replace).scrub
      rescue Encoding::ConverterNotFoundError
        bytes.force_encoding("UTF-8").scrub
      end
    end
  end
end
