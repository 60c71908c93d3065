# frozen_string_literal: true

module Sidefetch
  module Holes
    # Notices a collection with <tt>cached: true</tt>. A controller renders one without calling any view helper, so
    # only Action View's renderer sees them all.
    module CachedCollections
      private

      def cache_collection_render(*)
        @options[:cached] ? super { |collection| Sharing.caching { yield collection } } : super
      end
    end
  end
end
