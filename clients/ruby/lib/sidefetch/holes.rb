# frozen_string_literal: true

%w[
  sharing cached_collections page_context locals template users browser_cookie visitor skipped_filters hole
  fragment_view fragment placement poll helper page no_cookies script
].each { |name| require_relative "holes/#{name}" }

module Sidefetch
  # The Rails side: holes in pages, and the poll that fills them.
  module Holes
    # An api_only app has no views, and so no holes, but it still loads the poll's controller.
    def self.parent_controller
      parent = Sidefetch.config.parent_controller.to_s.constantize
      parent <= ActionController::Base ? parent : ActionController::Base
    end

    # False for a broadcast, a mail or any other render that no visitor asked for.
    def self.in_action?(controller) = !(controller.try(:request) && controller.action_name).nil?

    # A cause may name hosts and classes, so it is not for visitors.
    def self.show_causes? = ::Rails.env.development?
  end
end
