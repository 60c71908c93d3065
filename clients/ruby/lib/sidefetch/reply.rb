# frozen_string_literal: true

module Sidefetch
  # What a transport says to one lookup. +degraded+ means that an outage kept it from reading or publishing,
  # so that no hint may come. +forgotten_at+ is the time of the tombstone that a pending lookup met.
  Reply = Struct.new(:state, :record, :published, :degraded, :forgotten_at, keyword_init: true) do
    def self.failure(...) = new(state: :failed, record: Record.failure(...))

    def pending? = state == :pending

    def timeout? = state == :failed && record["error"] == "timeout"
  end
end
