# frozen_string_literal: true

module Sidefetch
  module Charset
    # Reads a Content-Type, which may be several joined by commas, as the Fetch standard's "extract a MIME type" does.
    module MimeType
      TOKEN = /[\w!\#$%&'*+.^`|~-]++/n
      QUOTED = /"((?:[^"\\]|\\.?)*+)"?/mn
      VALUE = /(?:[^",]|#{QUOTED})++/n
      ESSENCE = %r{\A[\t\n\r ]*+(#{TOKEN}/#{TOKEN})[\t\n\r ]*+(?=;|\z)}n
      PARAMETER = /;[\t\n\r ]*+([^;=]*+)(?:=(?:#{QUOTED}[^;]*+|([^;]*+)))?/n

      class << self
        # The type in lower case and the label of its charset. Either may be nil.
        def extract(header)
          types = header.to_s.b.gsub(VALUE).filter_map { |value| parse(value) }
          essence, label = types.last
          # A type that is repeated with no charset keeps the one that it began with.
          [essence, label || types.reverse.take_while { |other, _| other == essence }.last&.last]
        end

        private

        def parse(value)
          essence = value[ESSENCE, 1]&.downcase
          [essence, charset(value)] unless essence.nil? || essence == "*/*"
        end

        def charset(value)
          value.scan(PARAMETER).filter_map do |name, quoted, bare|
            quoted&.gsub(/\\(.)/mn, '\1') || bare&.[](/.*\S/mn) if name.casecmp?("charset")
          end.first
        end
      end
    end
  end
end
