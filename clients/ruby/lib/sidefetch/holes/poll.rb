# frozen_string_literal: true

module Sidefetch
  module Holes
    # A browser's request for whichever of its holes can now be filled.
    class Poll
      MAX_HOLES = 100
      # Ends a fragment that asks for something new every time, as one with the time in its URL does.
      MAX_ROUNDS = 50
      # By the browser's reason for polling. A lost socket may mean a daemon that restarted and forgot its queue.
      REPUBLISH = { "reconnect" => :now, "fallback" => :periodically, "start" => :periodically }.freeze

      def initialize(params)
        tokens = params["tokens"]
        @holes = tokens.map { |token| Hole.open(token) } if tokens.is_a?(Array) && tokens.size.between?(1, MAX_HOLES)
        @channel = params["channel"] if Channel.generated?(params["channel"])
        @republish = REPUBLISH.fetch(params["reason"], :never)
      end

      def well_formed? = !@holes.nil?

      def private? = private_holes.any?

      def skipped_filters = @skipped_filters ||= private_holes.map(&:skipped_filters).reduce(:&) || []

      # One entry a token, in order.
      def answer(controller)
        @visitor = Visitor.new(controller)
        Events.instrument("poll") do |payload|
          fragments = @holes.map { |hole| answer_one(hole, controller) }
          payload[:states] = fragments.map { |fragment| fragment[:state] }
          fragments
        end
      end

      def log_stopped = private_holes.each { |hole| refuse(hole, "a filter of the app's stopped the poll") }

      private

      def private_holes = @private_holes ||= @holes.to_a.compact.reject { |hole| hole.public || hole.expired? }

      def answer_one(hole, controller)
        return refuse(nil, "its token is altered, or was made with another secret") unless hole
        return refuse(hole, "its token is older than token_lifetime") if hole.expired?

        fill(hole, controller)
      end

      def fill(hole, controller)
        wait = Wait.new(enclosing: Wait.current, channel: hole.channel || @channel, entries: hole.asked.to_h.dup,
                        republish: @republish)
        fragment = Fragment.new(hole, controller, wait)
        cause = objection(hole, fragment, controller) unless hole.public
        return refuse(hole, cause) if cause

        @visitor.hand_down(hole.visitor)
        html = fragment.render
        html ? { state: "done", html: } : still_pending(hole, wait)
      rescue StandardError, ScriptError => e
        { state: "done", html: fragment.render_error(e) }
      end

      def objection(hole, fragment, controller)
        return "its page was for another user or session" unless @visitor.matches?(hole.visitor)

        authorize = Sidefetch.config.authorize
        "config.authorize refused it" unless authorize.nil? || authorize.call(controller, fragment)
      rescue StandardError => e
        # Pundit and CanCanCan refuse by raising, and the app's failure view would show the locals.
        fragment.report(e, refused: true)
        "checking the visitor raised #{e.class}"
      end

      def still_pending(hole, wait)
        hole.remember(wait)
        raise Error, "it asked for something new #{MAX_ROUNDS} times running" if hole.rounds.to_i > MAX_ROUNDS

        { state: "pending", token: hole.token, degraded: wait.degraded?, timeout: wait.remaining_ms }.compact
      end

      def refuse(hole, cause)
        Log.refusal(hole&.name, hole&.request, cause)
        { state: "refused", cause: (cause if Holes.show_causes?) }.compact
      end
    end
  end
end
