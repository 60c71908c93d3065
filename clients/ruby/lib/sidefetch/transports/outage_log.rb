# frozen_string_literal: true

module Sidefetch
  module Transports
    # Reports an outage when it starts and when it ends, not on every try.
    class OutageLog
      def initialize(service)
        @service = service
        @down = false
      end

      def down(reason)
        return if @down

        @down = true
        Sidefetch.config.logger.warn("Sidefetch: #{@service} is unavailable: #{reason}")
        Events.instrument("outage", service: @service, reason:)
      end

      def up
        return unless @down

        @down = false
        Sidefetch.config.logger.info("Sidefetch: #{@service} is back")
        Events.instrument("recovery", service: @service)
      end
    end
  end
end
