# frozen_string_literal: true

require "rails/generators"

module Sidefetch
  module Generators
    # bin/rails generate sidefetch:install
    class InstallGenerator < ::Rails::Generators::Base
      LAYOUT = "app/views/layouts/application.html.erb"
      PUMA = "config/puma.rb"
      HEAD_END = %r{^[ \t]*</head>}

      desc "Adds Sidefetch's initializer, its script to the layout, and its plugin to Puma."
      source_root File.expand_path("templates", __dir__)

      def create_initializer
        template "initializer.rb", "config/initializers/sidefetch.rb"
      end

      def add_script_to_layout
        layout = File.join(destination_root, LAYOUT)
        if File.exist?(layout) && File.read(layout).match?(HEAD_END)
          insert_into_file LAYOUT, "    <%= sidefetch_script_tag %>\n", before: HEAD_END
        else
          say "If the app has pages, add <%= sidefetch_script_tag %> to the head of their layout.", :yellow
        end
      end

      def add_plugin_to_puma
        if File.exist?(File.join(destination_root, PUMA))
          append_to_file PUMA, "\n# Runs the Sidefetch daemon, unless a deployment is configured.\nplugin :sidefetch\n"
        else
          say "Add `plugin :sidefetch` to Puma's configuration, or set SIDEFETCH_URL and SIDEFETCH_SECRET.", :yellow
        end
      end
    end
  end
end
