# frozen_string_literal: true

module Sidefetch
  module Holes
    # One attempt to render a hole's content. The page and the poll both come through here, so they cannot differ.
    class Fragment
      DEFAULT_FAILURE = Template::Partial.new("sidefetch/failure")

      def initialize(hole, controller, wait, at_hand: {})
        @hole = hole
        @controller = controller
        @wait = wait
        @at_hand = at_hand
        @page_context = PageContext.new(hole.page_context)
        @template = Template.load(hole.partial)
        @failure = hole.failure && Template.load(hole.failure)
      end

      # The partial's path, or the name of a renderable's class.
      def partial = @template.name

      def url = @hole.request&.fetch("url")

      def locals = @locals ||= Locals.load(@hole.locals, @at_hand)

      # Finds a misspelt name on the page, and not a second later in a poll.
      def check_templates = [@template, @failure].compact.each { |template| template.check(lookup_context) }

      # Returns the HTML, or nil while anything that it asked for is pending.
      def render
        Events.instrument("render", partial:) do |payload|
          html = @page_context.apply { @wait.during(fragment: true) { Sharing.within(sharing) { attempt } } }
          payload[:pending] = @wait.pending?
          html unless @wait.pending?
        end
      end

      # +details+ go into the notification.
      def report(error, **details)
        Sidefetch.config.logger.error("Sidefetch: #{partial} raised #{error.class}: #{error.message}\n" \
                                      "#{error.backtrace&.first(10)&.join("\n")}")
        Events.instrument("error", partial:, error:, **details)
        ::Rails.error.report(error, handled: true) if ::Rails.respond_to?(:error)
      end

      # Reports an exception and gives the failure view to show in the fragment's place.
      def render_error(error)
        report(error)
        result = Result.new(Reply.failure("render_failed", "The fragment could not be rendered"))
        with_cause(@page_context.apply { last_resort(result) }) do
          "#{partial} raised #{(error.cause || error).class}: #{error.message}"
        end
      end

      private

      def sharing = @hole.public ? :hole : Sharing.place(@controller)

      def attempt
        content
      rescue Waiting
        # The app may have memoized a result that another fragment asked for.
        @wait.pending!
      end

      def content
        return show(@template, locals) unless @hole.request

        result = Sidefetch.client.ask([Request.from(@hole.request)]).first
        return failure(result) if result.failed?

        show(@template, locals, result:) if result.ok?
      rescue StandardError => e
        interrupted(e)
      end

      # Any exception may come of a missing answer. A real one recurs later.
      def interrupted(error)
        unanswered = NoAnswer.behind(error)&.result
        @wait.pending! if unanswered&.pending?
        return if @wait.pending?

        unanswered ? failure(unanswered) : raise(error)
      end

      def failure(result) = with_cause(failure_view(result)) { result.failure_summary }

      def failure_view(result) = @failure ? show(@failure, {}, **locals, result:) : default_failure(result)

      # The app's own failure view may be the very thing that raised.
      def last_resort(result)
        failure_view(result)
      rescue StandardError
        default_failure(result)
      end

      def default_failure(result) = show(DEFAULT_FAILURE, {}, result:)

      def with_cause(html)
        return html unless Holes.show_causes?

        view.safe_join([html, view.tag.small(yield, class: "sidefetch-cause")])
      end

      # Of the +offered+ locals, a template that declares its own gets only those.
      def show(template, given, **offered)
        fresh = view
        declared = template.keywords(fresh) if offered.any?
        template.render(fresh, given.merge(declared ? offered.slice(*declared) : offered))
      end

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
