# frozen_string_literal: true

module Sidefetch
  module Holes
    # Puts a fragment into a page: its content if that is complete, or else the element that the script will fill.
    class Placement
      def initialize(hole, view, page_wait, locals)
        @hole = hole
        @view = view
        @wait = Wait.new(enclosing: page_wait)
        @fragment = Fragment.new(hole, view.controller, @wait, at_hand: locals)
        @shared_in = Sharing.place(view.controller)
      end

      def render(tag, &placeholder)
        @fragment.check_templates
        Sharing.complain(@hole.name, @shared_in) if @shared_in && !@hole.public
        # A poll finds out who is signed in before it renders, so the page must too.
        Users.resume_session(@view.controller) if !@hole.public && Holes.in_action?(@view.controller)
        html = content
        html && !cached? ? html : element(tag, placeholder)
      end

      private

      def content
        @fragment.render
      rescue StandardError => e
        Sidefetch.config.raise_errors ? raise : @fragment.render_error(e)
      end

      # A cache would show an answer or a failure long after its ttl, and a private one to other visitors.
      def cached? = %i[cache response].include?(@shared_in)

      # A public hole may be served much later and to anyone. It has no channel or times until its first poll.
      def element(tag, placeholder)
        unless @hole.public
          @hole.tie_to(@view.controller)
          @hole.remember(@wait)
        end
        @view.content_tag(tag, placeholder && @view.capture(&placeholder), attributes.compact)
      end

      def attributes
        { "data-sidefetch-token" => @hole.token, "data-sidefetch-channel" => @hole.channel,
          "data-sidefetch-public" => ("" if @hole.public),
          "data-sidefetch-timeout" => (@wait.remaining_ms unless @hole.public),
          "data-sidefetch-poll-now" => ("" if poll_now?), "aria-busy" => "true" }
      end

      # No hint comes for an answer that was stored already, or to a later reader of a cache.
      def poll_now? = @hole.public || cached? || @wait.degraded?
    end
  end
end
