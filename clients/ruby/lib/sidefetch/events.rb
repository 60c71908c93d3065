# frozen_string_literal: true

module Sidefetch
  # ActiveSupport notifications, where ActiveSupport is loaded.
  module Events
    def self.instrument(name, payload = {}, &)
      return ActiveSupport::Notifications.instrument("#{name}.sidefetch", payload, &) if active_support?

      yield payload if block_given?
    end

    def self.active_support? = defined?(ActiveSupport::Notifications)
    private_class_method :active_support?
  end
end
