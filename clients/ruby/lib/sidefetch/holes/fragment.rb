# frozen_string_literal: true

module Sidefetch
  module Holes
    # One attempt to render a hole's content. The page and the poll both come through here, so they cannot differ.
    class Fragment
      DEFAULT_FAILURE = "sidefetch/failure"

      def initialize(hole, controller, wait, at_hand: {})
        @hole = hole
        @controller = controller
        @wait = wait
        @at_hand = at_hand
        @page_context = PageContext.new(hole.page_context)
      end

      def partial = @hole.partial

      def url = @hole.request&.fetch("url")

      def locals = @locals ||= Locals.load(@hole.locals, @at_hand)

      # Finds a misspelt name on the page, and not a second later in a poll.
      def check_partials
        [partial, @hole.failure].compact.each do |name|
          next if lookup_context.exists?(name, name.include?("/") ? [] : lookup_context.prefixes, true)

          raise ArgumentError, "There is no partial #{name.inspect}. Give its whole path, as in \"rates/table\""
        end
      end

      # Returns the HTML, or nil while anything that it asked for is pending.
      def render
        Events.instrument("render", partial:) do |payload|
          html = @page_context.apply { @wait.during { Sharing.within(sharing) { content } } }
          payload[:pending] = @wait.pending?
          html unless @wait.pending?
        end
      end

      def report(error)
        Sidefetch.config.logger.error("Sidefetch: #{partial} raised #{error.class}: #{error.message}\n" \
                                      "#{error.backtrace&.first(10)&.join("\n")}")
        Events.instrument("error", partial:, error:)
        ::Rails.error.report(error, handled: true) if ::Rails.respond_to?(:error)
      end

      # Reports an exception and gives the failure view to show in the fragment's place.
      def render_error(error)
        report(error)
        result = Result.new(Reply.failure("render_failed", "The fragment could not be rendered"))
        @page_context.apply { last_resort(result) }
      end

      private

      def sharing = @hole.public ? :hole : Sharing.place(@controller)

      def content
        return view.render(partial:, locals:) unless @hole.request

        result = Sidefetch.client.ask([Request.from(@hole.request)]).first
        return failure(result) if result.failed?

        view.render(partial:, locals: { **locals, result: }) if result.ok?
      rescue StandardError => e
        interrupted(e)
      end

      # Any exception may come of a missing answer, such as a header that is still nil. A real one recurs later.
      def interrupted(error)
        unanswered = NoAnswer.behind(error)&.result
        # The app may have memoized a result that another fragment asked for.
        @wait.pending! if unanswered&.pending?
        return if @wait.pending?

        unanswered ? failure(unanswered) : raise(error)
      end

      def failure(result)
        @hole.failure ? view.render(partial: @hole.failure, locals: { **locals, result: }) : default_failure(result)
      end

      # The app's own failure view may be the very thing that raised.
      def last_resort(result)
        failure(result)
      rescue StandardError
        default_failure(result)
      end

      def default_failure(result) = view.render(partial: DEFAULT_FAILURE, locals: { result: })

      def lookup_context = @lookup_context ||= @page_context.lookup_context

      # A view of its own, which has none of the page's instance variables.
      def view
        FragmentsController.view_context_class.new(lookup_context, {}, @controller).tap do |view|
          view.sidefetch_page_context = @page_context
        end
      end
    end
  end
end
