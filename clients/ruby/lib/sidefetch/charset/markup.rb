# frozen_string_literal: true

require "strscan"

module Sidefetch
  module Charset
    # Finds the encoding that a document declares for itself, where browsers look for it.
    module Markup
      XML = /\A\s*<\?xml[^>]*?\sencoding\s*=\s*["']([^"'>]*)/n
      PARAMETER = /\bcharset\s*=\s*["']?([^\s"';,]+)/i
      HEAD_TAGS = %w[html head base link meta noscript object script style title].freeze
      TEXT_TAGS = %w[script style title textarea].freeze
      # Past these bytes, a declaration counts only while the head lasts.
      ANYWHERE_BYTES = 1024
      ATTRIBUTE = %r{[\s/]*+([^\s/>][^\s/>=]*+)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s>]*+)))?}n
      # Text that could be read as ASCII is in none of these.
      MISTAKES = { "UTF-16LE" => "UTF-8", "UTF-16BE" => "UTF-8", "x-user-defined" => "windows-1252" }.freeze

      class << self
        def encoding(bytes, type)
          html = type == "text/html" || (type.nil? && bytes.match?(/\A\s*</n))
          name = (in_meta(StringScanner.new(bytes)) if html) || Charset.named(bytes[XML, 1])
          MISTAKES.fetch(name, name)
        end

        private

        def in_meta(scanner)
          in_head = true
          while (in_head || scanner.pos < ANYWHERE_BYTES) && scanner.skip_until(%r{<(?:!(?=--)|(/?)([a-z][^\s/>]*))}in)
            next scanner.skip_until(/--!?>|\z/n) unless (tag = scanner[2]&.downcase)

            name = read_tag(scanner, tag, closing: scanner[1] == "/")
            return name if name

            in_head &&= HEAD_TAGS.include?(tag)
          end
        end

        def read_tag(scanner, tag, closing:)
          return if closing

          attributes = {}
          attributes[scanner[1].downcase] ||= scanner.values_at(2, 3, 4).join while scanner.skip(ATTRIBUTE)
          scanner.skip_until(%r{</#{tag}|\z}in) if TEXT_TAGS.include?(tag)
          declared_by(attributes) if tag == "meta"
        end

        def declared_by(meta)
          return Charset.named(meta["charset"]) if meta["charset"]

          Charset.named(meta["content"].to_s[PARAMETER, 1]) if meta["http-equiv"]&.casecmp?("content-type")
        end
      end
    end
  end
end
