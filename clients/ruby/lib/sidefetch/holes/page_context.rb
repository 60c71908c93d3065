# frozen_string_literal: true

module Sidefetch
  module Holes
    # What a fragment keeps of its page, so that a poll renders it as the page would have.
    class PageContext
      attr_reader :to_h

      def self.of(view)
        new("locale" => I18n.locale.to_s, "zone" => Time.zone&.name,
            "variants" => view.lookup_context.variants.map(&:to_s), "prefixes" => view.lookup_context.prefixes,
            "url_options" => view.try(:url_options).to_h.compact.as_json)
      end

      def initialize(fields)
        @to_h = fields
      end

      def apply(&work) = I18n.with_locale(to_h["locale"]) { Time.use_zone(to_h["zone"], &work) }

      def url_options = @url_options ||= to_h["url_options"].deep_symbolize_keys.freeze

      # Takes its locale from I18n, so it belongs inside +apply+.
      def lookup_context
        ActionView::LookupContext.new(FragmentsController._view_paths,
                                      { formats: [:html], variants: to_h["variants"].map(&:to_sym) }, prefixes)
      end

      private

      # The directories in which a partial is looked for, if its name has none.
      def prefixes = to_h["prefixes"].to_a | ["application"]
    end
  end
end
