# frozen_string_literal: true

require "puma/plugin"

# `plugin :sidefetch` runs the daemon beside a Rails app. The gem itself is not loaded here, as it must follow Rails.
Puma::Plugin.create do
  # A restart replaces the process without running its exit handlers. Puma 7 renamed the hook.
  def config(dsl)
    dsl.public_send(dsl.respond_to?(:before_restart) ? :before_restart : :on_restart) do
      Sidefetch::Daemon.stop if defined?(Sidefetch::Daemon)
    end
  end

  # The daemon needs the app's secret and settings, so it starts in whichever process loads the app.
  def start(_launcher)
    require "active_support/lazy_load_hooks"
    ActiveSupport.on_load(:after_initialize, yield: true) { Sidefetch::Daemon.start }
  end
end
