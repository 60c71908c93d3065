# frozen_string_literal: true

module Sidefetch
  module Holes
    # Gives each controller action one wait, and so one channel.
    module Page
      private

      def process_action(*)
        Wait.new.during { super }
      end

      def sidefetch_channel = Wait.current.channel
    end
  end
end
