# frozen_string_literal: true

module Sidefetch
  module Holes
    # All that is needed to render a fragment later. The page holds it as a sealed token, so the server keeps nothing.
    Hole = Struct.new(:partial, :failure, :request, :locals, :page_context, :public, :visitor, :skipped_filters,
                      :expires_at, :channel, :asked, :rounds, keyword_init: true) do
      def self.seal = @seal ||= Seal.new("sidefetch hole 1")

      # Returns nil unless the token is ours and unaltered. One that has expired opens, so that the log can name it.
      def self.open(token)
        fields = seal.open(token, even_if_expired: true)&.transform_keys(&:to_sym)
        new(**fields.transform_keys(surroundings: :page_context)) if fields
      end

      # Cached pages hold tokens for long, so a field's name in them is fixed.
      def token = self.class.seal.close(to_h.compact.transform_keys(page_context: :surroundings), expires_at:)

      def name = Template.load(partial).name

      def expired? = !expires_at.nil? && Clock.unix_ms >= expires_at

      # What is rendered outside an action has passed no filter, and goes to whomever the app sends it. Its hole shows
      # them no more than a stored answer would have.
      def tie_to(controller)
        in_action = Holes.in_action?(controller)
        self.visitor = in_action ? Visitor.new(controller).claim : Visitor::ANYONE
        self.skipped_filters = in_action ? SkippedFilters.of(controller) : SkippedFilters.all
        self.expires_at = Seal.expiry
      end

      # A round is a render that asked for something new.
      def remember(wait)
        self.rounds = rounds.to_i + 1 if wait.request_times.entries.size > asked.to_h.size
        self.channel = wait.channel
        self.asked = wait.request_times.entries
      end
    end
  end
end
