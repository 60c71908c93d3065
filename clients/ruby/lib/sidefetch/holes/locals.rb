# frozen_string_literal: true

module Sidefetch
  module Holes
    # Carries a partial's locals as Active Job carries a job's arguments.
    module Locals
      class << self
        def dump(locals)
          raise ArgumentError, "locals must be a Hash, not #{locals.class}" unless locals.is_a?(Hash)

          locals.to_h do |name, value|
            raise ArgumentError, "the local `result` is Sidefetch's own" if name.to_s == "result"

            [name.to_s, JSON.parse(JSON.generate(arguments.serialize([value])))]
          end
        end

        # Values make the round trip on the page too, so that it shows what a poll would. Only records that are
        # +at_hand+ are spared it, to save a query.
        def load(dumped, at_hand = {})
          dumped.to_h do |name, value|
            original = at_hand[name.to_sym]
            [name.to_sym, original.respond_to?(:to_global_id) ? original : arguments.deserialize(value).first]
          end
        end

        private

        def arguments
          @arguments ||= begin
            require "active_job"
            require "active_job/arguments"
            ActiveJob::Arguments
          end
        end
      end
    end
  end
end
