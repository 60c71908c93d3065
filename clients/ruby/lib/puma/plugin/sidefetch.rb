# frozen_string_literal: true

require "puma/plugin"

# `plugin :sidefetch` runs the daemon beside a Rails app. The gem itself is not loaded here, as it must follow Rails.
Puma::Plugin.create do
  # The daemon needs the app's secret and settings, so it starts in whichever process loads the app.
  def start(launcher)
    require "active_support/lazy_load_hooks"
    ActiveSupport.on_load(:after_initialize, yield: true) { Sidefetch::Daemon.start }
    # Not in a plugin's own +config+, for which Puma drops the first of the app's options.
    launcher.config.configure { |dsl| stop_before_restart(dsl) }
  end

  private

  # A restart replaces the process without running its exit handlers. Puma 7 renamed the hook.
  def stop_before_restart(dsl)
    dsl.public_send(dsl.respond_to?(:before_restart) ? :before_restart : :on_restart) do
      Sidefetch::Daemon.stop if defined?(Sidefetch::Daemon)
    end
  end
end
