# frozen_string_literal: true

module Sidefetch
  module Holes
    # A browser's request for whichever of its holes can now be filled.
    class Poll
      MAX_HOLES = 100
      # Ends a fragment that asks for something new every time, as one with the time in its URL does.
      MAX_ROUNDS = 50

      def initialize(params)
        tokens = params["tokens"]
        @holes = tokens.map { |token| Hole.open(token) } if tokens.is_a?(Array) && tokens.size.between?(1, MAX_HOLES)
        @channel = params["channel"] if Channel.generated?(params["channel"])
        @fallback = params["reason"] == "fallback"
      end

      def well_formed? = !@holes.nil?

      def private? = private_holes.any?

      def skipped_filters = @skipped_filters ||= private_holes.map(&:skipped_filters).reduce(:&) || []

      # One entry a token, in order.
      def answer(controller)
        Events.instrument("poll") do |payload|
          fragments = @holes.map { |hole| hole ? fill(hole, controller) : refusal }
          payload[:states] = fragments.map { |fragment| fragment[:state] }
          fragments
        end
      end

      private

      def private_holes = @holes.to_a.compact.reject(&:public)

      def fill(hole, controller)
        wait = Wait.new(enclosing: Wait.current, channel: hole.channel || @channel, entries: hole.asked.to_h.dup,
                        republish: @fallback)
        fragment = Fragment.new(hole, controller, wait)
        return refusal unless hole.public || allowed?(hole, fragment, controller)

        html = fragment.render
        html ? { state: "done", html: } : still_pending(hole, wait)
      rescue StandardError, ScriptError => e
        { state: "done", html: fragment.render_error(e) }
      end

      def allowed?(hole, fragment, controller)
        authorize = Sidefetch.config.authorize
        Visitor.new(controller).named?(hole.visitor) && (authorize.nil? || authorize.call(controller, fragment))
      rescue StandardError => e
        # Pundit and CanCanCan refuse by raising, and the app's failure view would show the locals.
        fragment.report(e)
        false
      end

      def still_pending(hole, wait)
        hole.remember(wait)
        raise Error, "it asked for something new #{MAX_ROUNDS} times running" if hole.rounds.to_i > MAX_ROUNDS

        { state: "pending", token: hole.token, degraded: wait.degraded? }
      end

      def refusal = { state: "refused" }
    end
  end
end
