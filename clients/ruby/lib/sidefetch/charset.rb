# frozen_string_literal: true

require_relative "charset/decoder"
require_relative "charset/labels"
require_relative "charset/markup"
require_relative "charset/mime_type"

module Sidefetch
  # Decodes a body by its byte order mark, else its Content-Type, else its HTML or XML declaration, else as UTF-8.
  module Charset
    MARKS = { "\xEF\xBB\xBF".b => "UTF-8", "\xFF\xFE".b => "UTF-16LE", "\xFE\xFF".b => "UTF-16BE" }.freeze

    class << self
      # Always valid UTF-8: what cannot be decoded becomes U+FFFD.
      def decode(bytes, content_type)
        mark, name = MARKS.find { |prefix, _| bytes.start_with?(prefix) }
        type, label = MimeType.extract(content_type)
        name ||= named(label) || Markup.encoding(bytes, type) || "UTF-8"
        Decoder.decode(bytes.delete_prefix(mark || ""), name)
      end

      # Nil for a label that browsers do not know, and so pass over.
      def named(label) = label && LABELS[label.strip.downcase]
    end
  end
end
