# frozen_string_literal: true

module Sidefetch
  module Holes
    # The parent controller's filters that a page did not run. Its polls skip the same ones, so a page that needs a
    # login needs it to be filled in too, and an open page stays open.
    module SkippedFilters
      class << self
        def named(controller_class)
          controller_class._process_action_callbacks.select { |callback| callback.filter.is_a?(Symbol) }
        end

        def of(controller)
          controller.request.env["sidefetch.skipped_filters"] ||= begin
            own = named(controller.class)
            named(FragmentsController.superclass).reject { |callback| ran?(callback, own, controller) }
                                                 .map { |callback| callback.filter.name }
          end
        end

        private

        # skip_before_action removes a filter, or with only: or if: swaps it for a copy with more conditions.
        # Rails has no public way to ask about those.
        def ran?(inherited, own, controller)
          callback = own.find { |candidate| candidate.kind == inherited.kind && candidate.filter == inherited.filter }
          return false unless callback

          callback.equal?(inherited) || callback.send(:conditions_lambdas).all? { |test| test.call(controller, nil) }
        end
      end
    end
  end
end
