# frozen_string_literal: true

module Sidefetch
  # Answers polls. It inherits the app's helpers, its current user and its filters.
  class FragmentsController < Holes.parent_controller
    helper Holes::FragmentView
    wrap_parameters false

    # After-filters check or decorate a page's own action, as Pundit's verify_authorized does.
    Holes::SkippedFilters.named(superclass).each do |callback|
      condition = { if: -> { sidefetch_poll.skipped_filters.include?(callback.filter.name) } }
      skip_callback :process_action, callback.kind, callback.filter, **(callback.kind == :after ? {} : condition)
    end

    def poll
      request.set_header("sidefetch.answered", true)
      return render_malformed unless sidefetch_poll.well_formed?

      # Holes nested in these fragments belong to the same page.
      request.set_header("sidefetch.skipped_filters", sidefetch_poll.skipped_filters)
      fragments = sidefetch_poll.answer(self)
      response.set_header("Cache-Control", "no-store")
      render json: { fragments: }, status: fragments.all? { |fragment| fragment[:state] == "refused" } ? 403 : 200
    end

    # Public holes need no login, so a poll for those alone runs none of the app's filters.
    def run_callbacks(kind, *)
      kind != :process_action || sidefetch_poll.private? ? super : yield
    end

    # Rails 7.1 would object to an inherited filter's only: or except: naming actions that are not here.
    def raise_on_missing_callback_actions = false

    private

    def process_action(*)
      Holes::NoCookies.apply_to(request)
      super
    ensure
      @sidefetch_poll&.log_stopped unless request.get_header("sidefetch.answered")
    end

    def sidefetch_poll = @sidefetch_poll ||= Holes::Poll.new(request.request_parameters)

    # A poll changes nothing, and another site can neither make its tokens nor read its answer.
    def verified_request? = true

    def render_malformed
      render json: { message: "tokens must be a list of 1 to #{Holes::Poll::MAX_HOLES} tokens" }, status: :bad_request
    end
  end
end
