# frozen_string_literal: true

module Sidefetch
  module Charset
    # Decodes the web's encodings with the nearest of Ruby's.
    module Decoder
      NEAREST = {
        "GBK" => "GB18030", "Big5" => "Big5-HKSCS", "EUC-JP" => "CP51932", "ISO-2022-JP" => "CP50221",
        "Shift_JIS" => "Windows-31J", "EUC-KR" => "CP949", "ISO-8859-8-I" => "ISO-8859-8", "macintosh" => "macRoman",
        "x-mac-cyrillic" => "macCyrillic", "windows-1258" => "windows-1252", "x-user-defined" => "ISO-8859-1"
      }.freeze
      # The three-byte characters of EUC-JP, which CP51932 lacks.
      JIS_X_0212 = /(\x8F[\xA1-\xFE]{2})/n
      GB18030_2022 = ["\uE5E5\uE78D-\uE796\uE7C7\uE81E\uE826\uE82B\uE82C\uE832\uE843\uE854\uE864",
                      "\u3000\uFE10\uFE12\uFE11\uFE13-\uFE19\u1E3F\u9FB4-\u9FBB"].freeze
      # What the nearest gives, and what the web means by the same bytes.
      CORRECTIONS = {
        "KOI8-U" => %w[╝╬ ўЎ], "macintosh" => ["\u2126¤", "\u03A9€"], "x-mac-cyrillic" => %w[¢∂¤ Ґґ€],
        "windows-1258" => ["ŠŽšžÃÌÐÒÕÝÞãìðòõýþ", "\u008A\u008E\u009A\u009EĂ\u0300Đ\u0309ƠƯ\u0303ă\u0301đ\u0323ơư₫"],
        "Big5" => ["\u2022\uFF64\u203E\u223C\u2641\u2609¥¢£", "\u2027\uFE51\u00AF\uFF5E\u2295\u2299￥￠￡"],
        "GBK" => GB18030_2022, "gb18030" => GB18030_2022, "x-user-defined" => ["\u0080-\u00FF", "\uF780-\uF7FF"]
      }.freeze

      class << self
        def decode(bytes, name)
          return bytes.force_encoding("UTF-8").scrub if name == "UTF-8"

          text = transcode(bytes, NEAREST.fetch(name, name))
          CORRECTIONS.key?(name) ? text.tr(*CORRECTIONS[name]) : text
        end

        private

        def transcode(bytes, source)
          case source.upcase
          when "GB18030" then convert(with_gb18030_euros(bytes), source)
          when "CP51932"
            parts = bytes.split(JIS_X_0212).each_with_index
            parts.map { |part, index| convert(part, index.odd? ? "eucJP-ms" : source) }.join.force_encoding("UTF-8")
          else convert(bytes, source)
          end
        end

        def convert(bytes, source)
          bytes.encode("UTF-8", source, invalid: :replace, fallback: ->(char) { unmapped(char.b, source) })
        end

        # Windows writes the euro sign as the lone byte 80.
        def with_gb18030_euros(bytes)
          return bytes unless bytes.include?("\x80".b)

          bytes.gsub(/\G(?:[\x00-\x7F]|[\x81-\xFE].)*+\K\x80/mn, "\xA2\xE3".b)
        end

        def unmapped(char, source)
          return char.encode("UTF-8", "ISO-8859-1") if char.match?(/\A[\x80-\x9F]\z/n)
          return "\uFFFD" unless source == "Big5-HKSCS"

          char.encode("UTF-8", "CP950", invalid: :replace, undef: :replace).sub(/\p{Co}/, "\uFFFD")
        end
      end
    end
  end
end
