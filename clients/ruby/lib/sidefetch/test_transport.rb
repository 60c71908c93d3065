# frozen_string_literal: true

module Sidefetch
  # The transport of an app's test environment, and the base of the others for tests. It reaches no server and never
  # has an answer, so that a page shows its placeholders.
  class TestTransport
    def initialize(_config = nil) = super()

    def ask(lookups, **) = lookups.map { |lookup| reply(lookup) }

    def reply(lookup) = Reply.new(state: :pending, published: lookup.may_publish)

    def forget(_request) = true

    def hint(_channel) = true

    def flush(_seconds) = true
  end
end
