# frozen_string_literal: true

module Sidefetch
  module Holes
    # All that is needed to render a fragment later. The page holds it as a sealed token, so the server keeps nothing.
    Hole = Struct.new(:partial, :failure, :request, :locals, :surroundings, :public, :visitor, :skipped_filters,
                      :expires_at, :channel, :asked, :rounds, keyword_init: true) do
      def self.seal = @seal ||= Seal.new("sidefetch hole 1")

      # Returns nil unless the token is ours, unaltered and in date.
      def self.open(token) = seal.open(token)&.then { |fields| new(**fields.transform_keys(&:to_sym)) }

      def token = self.class.seal.close(to_h.compact, expires_at:)

      def tie_to(controller)
        self.visitor = Visitor.new(controller).claim
        self.skipped_filters = SkippedFilters.of(controller)
        self.expires_at = Seal.expiry
      end

      # A round is a render that asked for something new.
      def remember(wait)
        self.rounds = rounds.to_i + 1 if wait.ledger.entries.size > asked.to_h.size
        self.channel = wait.channel
        self.asked = wait.ledger.entries
      end
    end
  end
end
