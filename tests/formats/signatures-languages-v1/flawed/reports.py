class Reports:
    def send_report(self, name):
        target = os.path.join(self.report_folder, name)
        with open(target, "rb") as stream:
            return self.reply(stream.read(), kind="report")

    @route("/erase")
    def erase(self, name):
        self.audit_log.info("erasing a report", name)
        self.store.remove(name)


# ruff: noqa
