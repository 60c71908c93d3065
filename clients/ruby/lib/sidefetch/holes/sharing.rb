# frozen_string_literal: true

module Sidefetch
  module Holes
    # Knows whether the HTML being rendered will reach other visitors than this one.
    module Sharing
      SHARED_RESPONSE = /\b(public|s-maxage)\b/
      PLACES = {
        cache: "a cached fragment", response: "a response that shared caches may keep", hole: "a public hole"
      }.freeze

      class << self
        def within(place)
          previous = Thread.current[:sidefetch_sharing]
          Thread.current[:sidefetch_sharing] = place
          yield
        ensure
          Thread.current[:sidefetch_sharing] = previous
        end

        # Renders what a cache is about to store. That of a waiting fragment is incomplete, and must not get there.
        def caching(&)
          wait = Wait.current
          within(:cache, &).tap { raise Waiting if wait&.fragment? && wait&.pending? }
        end

        # A key of PLACES, or nil.
        def place(controller) = Thread.current[:sidefetch_sharing] || (:response if shared_response?(controller))

        def complain(partial, place)
          message = "The hole for #{partial} is in #{PLACES.fetch(place)}, but would work for only one visitor. " \
                    "Move it out, or add public: true if anyone may see it."
          Sidefetch.config.raise_errors ? raise(PrivateHoleError, message) : Sidefetch.config.logger.error(message)
        end

        private

        def shared_response?(controller)
          response = controller.try(:response)
          response && (response.cache_control[:public] || SHARED_RESPONSE.match?(response.get_header("Cache-Control")))
        end
      end
    end
  end
end
