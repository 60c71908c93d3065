# frozen_string_literal: true

module Sidefetch
  module Holes
    # The view helpers.
    module Helper
      # Renders +partial:+ or +renderable:+ with the answer if that is stored, or else leaves a hole that shows the
      # block until it is. Other options are those of Sidefetch.get.
      def sidefetch(url = (no_url = true), locals: {}, failure: nil, tag: :div, **options, &placeholder)
        public = Checks.flag(:public, options.delete(:public) || false)
        partial = Template.dump_content(options.extract!(:partial, :renderable).compact)
        raise ArgumentError, "#{options.keys.join(', ')} can be given only with a URL" if no_url && options.any?

        hole = Hole.new(partial:, failure: failure && Template.dump(:failure, failure),
                        request: (Request.new(url, **options).fields unless no_url), locals: Locals.dump(locals),
                        page_context: PageContext.of(self).to_h, public:)
        Placement.new(hole, self, sidefetch_wait, locals).render(tag, &placeholder)
      end

      # The page's channel, for a job that will call Sidefetch.hint.
      def sidefetch_channel = sidefetch_wait.channel

      # Inside a fragment: keeps the placeholder up, because some job of the app's own has not finished.
      def sidefetch_pending!
        sidefetch_wait.pending!(degraded: !Sidefetch.client.hints?)
        nil
      end

      # Belongs in the layout's head.
      def sidefetch_script_tag
        poll = "#{request&.script_name}#{Sidefetch.config.poll_path}"
        refused = I18n.t("sidefetch.refused", default: "Reload the page to see this.")
        settings = { poll:, refused:, connection: BrowserConnection.new(Sidefetch.config).for_page(poll) }
        content_tag(:script, "", src: "#{poll}/script.js?v=#{Script.version}", defer: true,
                                 nonce: request&.content_security_policy_nonce, data: { sidefetch: settings.to_json })
      end

      # Rails 7's caching? would not do: it is false in development, where caching is off and the mistake is made.
      def cache(*arguments, &content) = super(*arguments) { Sharing.caching(&content) }
      ruby2_keywords :cache

      private

      # Views are also rendered outside any action, as by ApplicationController.render.
      def sidefetch_wait = Wait.current || (@sidefetch_wait ||= Wait.new)
    end
  end
end
