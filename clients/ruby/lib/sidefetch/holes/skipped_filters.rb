# frozen_string_literal: true

module Sidefetch
  module Holes
    # The parent controller's filters that a page did not run. Its polls skip the same ones, so a page that needs a
    # login needs it to be filled in too, and an open page stays open.
    module SkippedFilters
      DEVISE_FILTER = /\Aauthenticate_\w+!\z/

      class << self
        def named(controller_class)
          controller_class._process_action_callbacks.select { |callback| callback.filter.is_a?(Symbol) }
        end

        def all = names(of_parent)

        def of(controller)
          controller.request.env["sidefetch.skipped_filters"] ||= begin
            own = named(controller.class)
            names(of_parent.select { |callback| skipped?(callback, own, controller) })
          end
        end

        private

        # A poll runs no after-filter in any case.
        def of_parent = named(FragmentsController.superclass).reject { |callback| callback.kind == :after }

        def names(callbacks) = callbacks.map { |callback| callback.filter.name }

        # skip_before_action removes a filter, or with only: or if: swaps it for a copy with more conditions.
        # Devise's filters run on its own pages, such as the one to sign in, but do nothing there.
        def skipped?(inherited, own, controller)
          callback = own.find { |candidate| candidate.kind == inherited.kind && candidate.filter == inherited.filter }
          return true if callback.nil? || (controller.try(:devise_controller?) && DEVISE_FILTER.match?(callback.filter))
          return false if applies?(callback, controller)

          # The parent's own condition may be about the action, as except: is, or about the visitor, as
          # unless: :signed_in? is. A poll must ask the second kind again.
          !callback.equal?(inherited) || applies?(callback, as_poll(controller))
        end

        # Rails has no public way to ask about a filter's conditions.
        def applies?(callback, controller)
          callback.send(:conditions_lambdas).all? { |test| test.call(controller, nil) }
        end

        # The poll's controller and action, in the page's state.
        def as_poll(controller)
          FragmentsController.new.tap do |poll|
            controller.instance_variables.each { poll.instance_variable_set(_1, controller.instance_variable_get(_1)) }
            poll.action_name = "poll"
          end
        end
      end
    end
  end
end
