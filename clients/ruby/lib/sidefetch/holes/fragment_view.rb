# frozen_string_literal: true

module Sidefetch
  module Holes
    # Hides from a fragment what differs between its page's request and a poll.
    module FragmentView
      attr_writer :sidefetch_page_context

      def params = ActionController::Parameters.new

      def url_options = @sidefetch_page_context ? @sidefetch_page_context.url_options : super

      private

      # Rails's short cut asks the controller whether there are default URL options, and a poll's may have none.
      def optimize_routes_generation? = false
    end
  end
end
